"""From a reply to a value: JSON, choices, verdicts, marks, numbers and typed output."""
