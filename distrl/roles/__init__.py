"""The replay, learner, actor and evaluator roles, the same for every algorithm."""
