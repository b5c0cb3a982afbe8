from pathlib import Path

from setuptools import find_packages, setup

# For every pretrained backbone but the two ViTs. KerasHub reads hf:// weights with safetensors.
BACKBONES = ["keras-hub>=0.32,<0.33", "safetensors"]
BUCKETS = ["obstore>=0.11"]  # Earlier ones may ignore $AWS_ENDPOINT_URL_S3, or fail on `a#1.jpg`.
CLUSTER = [*BUCKETS, "ray[client]>=2.61"]  # The one that has been run under ray://

setup(
    name="dynfew",
    version="0.4.0",
    description="Few-shot image classification for classes of unequal size, on TensorFlow",
    long_description=Path(__file__).with_name("README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11,<3.14",  # TensorFlow 2.21 has no later builds.
    packages=find_packages(include=["dynfew", "dynfew.*"]),
    package_data={
        "dynfew": [
            "py.typed",
            "backbones/weights/projections/*.npz",
            "model/tuned/*.npz",
            "labelling/review/page/*",
        ]
    },
    entry_points={"console_scripts": ["dynfew = dynfew.__main__:main"]},
    install_requires=[
        "absl-py>=2.1",
        "ai-edge-litert>=2.4",
        "beautifulsoup4",  # tensorflow-datasets builds CUB with this and scipy.
        "filelock>=3.16",
        "flask>=3.1",
        "huggingface-hub>=1.0",  # for `http_stream_backoff`
        "importlib-resources",  # tensorflow-datasets imports it without declaring it.
        "keras>=3.15,<3.16",  # KerasHub 0.32 fails to import with 3.16.
        "msgspec>=0.19",
        "numpy>=2.2",
        "pillow>=11.3",
        "pillow-heif>=1.0",
        "pyarrow",
        "prometheus-client>=0.20",
        "pyyaml>=6",
        "scikit-learn>=1.6",
        "scipy",
        "sentencepiece>=0.2",
        "tensorboard",
        "tensorflow>=2.21,<2.22",  # No newer than the server: it may lack newer ops.
        "tensorflow-datasets>=4.9.10",
        "tensorflow-serving-api>=2.21,<2.22",
        "threadpoolctl",
        "tqdm>=4.66",
        "waitress>=3.0.1",
        "wrapt>=1.16",
    ],
    extras_require={
        "cuda": ["tensorflow[and-cuda]>=2.21,<2.22"],
        "backbones": BACKBONES,
        "buckets": BUCKETS,
        "cluster": CLUSTER,
        "dev": [
            *BACKBONES,
            *CLUSTER,
            *(
                "hypothesis",
                "matplotlib>=3.9",
                "mypy",
                "pandas",
                "playwright",
                "pytest",
                "pytest-xdist",
                "ruff",
                "websocket-client",  # The tests drive Firefox with it.
            ),
        ],
        "plots": ["matplotlib>=3.9"],
    },
)
