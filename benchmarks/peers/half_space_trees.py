"""River's HalfSpaceTrees alone, with its defaults. It prints its points a CPU-second.

Usage: half_space_trees.py SERIES POINTS
"""

import random
import sys
import time

from river import anomaly

if __name__ == "__main__":
    series, points = map(int, sys.argv[1:])
    models = [anomaly.HalfSpaceTrees(seed=number) for number in range(series)]
    for model in models:  # Its first window is not scored.
        for _ in range(model.window_size):
            model.learn_one({"x": random.gauss(0.5, 0.1)})
    values = [{"x": random.gauss(0.5, 0.1)} for _ in range(points)]
    began = time.process_time()
    for at, value in enumerate(values):
        models[at % series].score_one(value)
        models[at % series].learn_one(value)
    print(points / (time.process_time() - began))
