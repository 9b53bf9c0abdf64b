"""architectures.py FOLDER [NAME]...: writes NAME.onnx in FP16 and NAME.fp32.onnx, with seeded random weights.

It needs torch, timm, transformers and onnxconverter-common, but not npudoctor.
A name with timm's tag, such as efficientnet_b0.ra_in1k, gets its trained weights, which are downloaded.
"""

import sys
import warnings
from pathlib import Path

import onnx
import torch
from onnxconverter_common import float16

IMAGE = (1, 3, 224, 224)
FAILING = ("efficientnet_b0", "efficientvit_b0", "yolos")
OTHERS = (
    *("mobilenetv4_conv_small", "resnet18", "regnety_004", "convnext_atto", "vit_tiny_patch16_224"),
    *("mobilevit_xxs", "poolformer_s12", "ghostnet_050", "edgenext_xx_small"),
)


def network(name):
    if name == "yolos":
        import transformers

        sizes = {"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 3, "intermediate_size": 768}
        config = transformers.YolosConfig(**sizes, image_size=[256, 320], attn_implementation="eager")
        return Detector(transformers.YolosForObjectDetection(config))
    import timm

    return timm.create_model(name, pretrained="." in name)


class Detector(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, pixels):
        return self.net(pixels).logits


def write(name, folder):
    torch.manual_seed(0)
    net = network(name)
    # Untrained, a batch norm does nothing, and the signal fades or explodes. So each learns what images give it.
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d):
            layer.momentum = None
    if "." not in name:
        with torch.no_grad():
            net.train()(torch.rand(8, *IMAGE[1:]))
    wide = folder / f"{name}.fp32.onnx"
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    torch.onnx.export(net.eval(), (torch.rand(IMAGE),), wide, opset_version=17, dynamo=False, **names)
    model = float16.convert_float_to_float16(onnx.load(wide), op_block_list=[])
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:  # the converter misses these
            attribute.i = onnx.TensorProto.FLOAT16
    del model.graph.value_info[:]
    onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or (*FAILING, *OTHERS):
        write(name, Path(sys.argv[1]))
