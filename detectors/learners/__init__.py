"""River's online learners, which a monitor opts in to."""
