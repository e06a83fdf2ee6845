"""The routing graph: from the record to nodes, boxes, a scene, and SVG, matplotlib or Mermaid."""
