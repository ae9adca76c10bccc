"""A recommender that learns from each event, on a grid of workers that share nothing."""

from relfit.recommend.evaluation.result import Evaluation
from relfit.recommend.recommender import Recommender

__all__ = ["Evaluation", "Recommender"]
