from suite.contract import Implementation

IMPLEMENTATION = Implementation(name="numpy_dense", requires=("numpy",), api="torch")
