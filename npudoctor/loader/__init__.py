"""Runs a model that was fixed for an accelerator, in place of the original's InferenceSession.

    from SCRIPT import load

    session = load()  # load(cpu_only=True) needs no accelerator
    outputs = session.run(None, {"input": array})

It needs numpy, ONNX Runtime and the target's runtime. The plan is in the JSON file of the same name as this script.
To run the model on an .npz file of named arrays:

    python SCRIPT.py inputs.npz outputs.npz [--cpu-only]
"""
