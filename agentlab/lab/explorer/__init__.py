"""The explorers of a run and of an evaluation. Their front ends are in `views/widgets/front`."""
