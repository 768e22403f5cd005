"""Exports twenty small networks with random weights, each with its inputs, for `benchmark_scan.py`.

    pip install torch transformers onnxscript
    python scripts/export_small_models.py FOLDER

Twelve go through PyTorch's default exporter, and eight through the older one at opset 17. The batch is dynamic, and
so is the length of a text.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TEXT, PATCHES = SIZES | {"vocab_size": 99}, SIZES | {"image_size": 32, "patch_size": 8}
TOKENS, IMAGE, AUDIO = torch.randint(0, 99, (2, 9)), torch.randn(2, 3, 32, 32), torch.randn(2, 800)


class FirstOutput(nn.Module):
    def __init__(self, kind: str, **settings: object) -> None:
        super().__init__()
        self.inner = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
        self.inner.config.use_cache = False

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        return self.inner(data)[0]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.layer = nn.Embedding(99, 16), nn.LSTM(16, 16, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(32, 5)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        return self.tags(self.layer(self.words(data))[0]).log_softmax(-1)


class BoxHead(nn.Module):
    """Pools as SqueezeNet does, and turns a distribution over distances into its mean."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 3), nn.SiLU(), nn.MaxPool2d(3, 2, ceil_mode=True))

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        return self.layers(data).flatten(2).transpose(1, 2).softmax(-1) @ torch.arange(16.0)


def vocoder() -> nn.Module:
    upsample = nn.ConvTranspose1d(8, 8, 6, 3, padding=2, output_padding=1)
    return nn.Sequential(nn.Conv1d(4, 8, 3), nn.LeakyReLU(), upsample, nn.Conv1d(8, 2, 3, dilation=2), nn.GLU(1))


def upscaler() -> nn.Module:
    first = nn.Conv2d(3, 12, 3, padding=1, padding_mode="reflect")
    last = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(first, nn.InstanceNorm2d(12), nn.PReLU(12), nn.PixelShuffle(2), last)


def video() -> nn.Module:
    pool = nn.AvgPool3d(3, 2, padding=1, ceil_mode=True)
    return nn.Sequential(nn.Conv3d(3, 4, 3), nn.BatchNorm3d(4), nn.ReLU(), pool, nn.Flatten())


STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
WAVES = {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 16}
BY_THE_DEFAULT_EXPORTER = {
    "bert": (lambda: FirstOutput("bert", **TEXT), TOKENS),
    "llama": (lambda: FirstOutput("llama", **TEXT, num_key_value_heads=1), TOKENS),
    "gpt_neox": (lambda: FirstOutput("gpt_neox", **TEXT), TOKENS),
    "deberta": (lambda: FirstOutput("deberta-v2", **TEXT, relative_attention=True, pos_att_type=["c2p"]), TOKENS),
    "vit": (lambda: FirstOutput("vit", **PATCHES), IMAGE),
    "clip_vision": (lambda: FirstOutput("clip_vision_model", **PATCHES), IMAGE),
    "roberta": (lambda: FirstOutput("roberta", **TEXT), TOKENS),
    "convnext": (lambda: FirstOutput("convnext", **STAGES, num_stages=2), IMAGE),
    "hubert": (lambda: FirstOutput("hubert", **SIZES, **WAVES), AUDIO),
    "box_head": (BoxHead, IMAGE),
    "upscaler": (upscaler, IMAGE),
    "video": (video, torch.randn(2, 3, 8, 12, 12)),
}
BY_THE_OLDER_EXPORTER = {
    "swin": (lambda: FirstOutput("swin", image_size=32, embed_dim=8, depths=[2], num_heads=[2], window_size=4), IMAGE),
    "mpnet": (lambda: FirstOutput("mpnet", **TEXT), TOKENS),
    "beit": (lambda: FirstOutput("beit", **PATCHES), IMAGE),
    "resnet": (lambda: FirstOutput("resnet", **STAGES, embedding_size=8), IMAGE),
    "mobilenet": (lambda: FirstOutput("mobilenet_v1", depth_multiplier=0.1, initializer_range=0.5), IMAGE),
    "wavlm": (lambda: FirstOutput("wavlm", **SIZES, **WAVES), AUDIO),
    "tagger": (Tagger, TOKENS),
    "vocoder": (vocoder, torch.randn(2, 4, 20)),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (build, data) in (BY_THE_DEFAULT_EXPORTER | BY_THE_OLDER_EXPORTER).items():
        torch.manual_seed(0)
        axes = {0: "batch"} | ({1: "length"} if data is TOKENS else {})
        if name in BY_THE_DEFAULT_EXPORTER:
            how = {"dynamic_shapes": [axes], "external_data": False, "verbose": False}
        else:
            how = {"dynamo": False, "opset_version": 17, "dynamic_axes": {"data": axes}}
        if not (folder / f"{name}.npz").exists():
            torch.onnx.export(build().eval(), (data,), folder / f"{name}.onnx", input_names=["data"], **how)
            np.savez(folder / f"{name}.npz", data=data.numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
