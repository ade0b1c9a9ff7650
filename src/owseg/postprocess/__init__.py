"""From a network's candidates to an answer: rescoring, selection and tiles."""
