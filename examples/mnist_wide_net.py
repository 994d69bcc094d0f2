"""A 784-256-256-10 net on MNIST, trained by plain gradient descent and logged to TensorBoard."""

import numpy as np
import plotly.graph_objects as go
from study import argument_parser, save_picture, timed

from fleetfit import NetClassifier
from fleetfit.io.arrays import read_arrays

parser = argument_parser(__doc__, "the folder of MNIST's IDX files")
parser.add_argument("--epochs", type=int, default=25)
parser.add_argument("--log-dir", default="runs/mnist-wide-net")
arguments = parser.parse_args()

mnist = read_arrays(arguments.data)
held = len(mnist.y) // 12  # 5,000 of 60,000
net = NetClassifier(
    (256, 256),
    init="truncated_normal",
    init_std=0.1,
    init_bias=0.1,
    optimizer="sgd",
    learning_rate=0.01,
    batch_size=128,
    epochs=arguments.epochs,
    patience=None,
    log_dir=arguments.log_dir,
    n_jobs=-1,
    random_state=0,
)

with timed("Training"):
    net.fit(mnist.X[held:], mnist.y[held:], X_val=mnist.X[:held], y_val=mnist.y[:held])
print(f"Validation accuracy {net.history_['val_accuracy'][-1]:.4f}")
print(f"Test accuracy {net.score(mnist.test.X, mnist.test.y):.4f}")
print(f"To see the logs: tensorboard --logdir {arguments.log_dir}")

figure = go.Figure(layout={"xaxis_title": "Epoch", "yaxis_title": "Accuracy"})
for name, key in (("training", "accuracy"), ("validation", "val_accuracy")):
    figure.add_scatter(x=np.arange(1, net.n_epochs_ + 1), y=net.history_[key], name=name)
save_picture(figure, arguments.picture)
