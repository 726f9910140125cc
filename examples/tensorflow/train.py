"""Fit a line on several workers. Each worker's data hides half of the answer, so only all can find it."""

import json
from pathlib import Path

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = strategy.cluster_resolver.task_id

answer = tf.constant([3.0, -2.0])
inputs = tf.linspace(-1.0, 1.0, 32)[:, None] * tf.one_hot(worker % 2, 2)
with strategy.scope():
    line = tf.Variable([0.0, 0.0], aggregation=tf.VariableAggregation.MEAN)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.reduce_sum(inputs * (line - answer), axis=1) ** 2)
    line.assign_sub(tape.gradient(loss, line))  # The mean of all workers' gradients.


train = tf.function(lambda: strategy.run(step))
for _ in range(40):
    train()

weights = [round(float(weight), 3) for weight in line.numpy()]
assert weights == answer.numpy().tolist(), f"worker {worker} learned {weights}"
if worker == 0:
    print(f"{strategy.num_replicas_in_sync} replicas learned {weights}")
    Path("weights.json").write_text(json.dumps(weights))
