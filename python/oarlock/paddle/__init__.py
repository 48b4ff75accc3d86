"""PaddlePaddle's parameter files. `oarlock.Parameters` is the way to use them."""
