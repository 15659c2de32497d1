"""torchvision's Mask R-CNN, as torch.onnx exports it for images of any size."""

import numpy as np
import pytest
import torch
import torchvision

import tensmith
from onnx_models import reference_session


def picture(height, width):
    """Coloured rectangles on noise."""
    random = np.random.default_rng([height, width])
    pixels = random.random((3, height, width), dtype=np.float32)
    for _ in range(12):
        (top, bottom), (left, right) = np.sort(random.integers([[height], [width]], size=(2, 2)))
        pixels[:, top:bottom, left:right] *= 0.2
        pixels[:, top:bottom, left:right] += 0.8 * random.random((3, 1, 1), dtype=np.float32)
    return pixels


def seeded_model(**sizes):
    """Each layer is scaled on one picture, so that scores lie far apart and boxes stay sane."""
    torch.manual_seed(0)
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, **sizes)
    rpn, boxes = model.rpn.head, model.roi_heads.box_predictor
    spreads = {rpn.bbox_pred: 0.2, boxes.cls_score: 1.3}

    def standardize(layer, _, output):
        hooks.pop(layer).remove()
        scale = spreads.get(layer, 1) / output.std()
        layer.weight *= scale
        if layer.bias is not None:
            layer.bias *= scale
        return output * scale

    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear)
    layers = [layer for layer in model.modules() if isinstance(layer, kinds)]
    hooks = {layer: layer.register_forward_hook(standardize) for layer in layers}
    with torch.no_grad():
        model.eval()([torch.from_numpy(picture(240, 320))])
        boxes.cls_score.bias[0] += 5  # most regions are background
    return model


def export(model, path):
    names = ["boxes", "labels", "scores", "masks"]
    axes = {"image": {1: "height", 2: "width"}} | {name: {0: "count"} for name in names}
    torch.onnx.export(
        model,
        ([torch.from_numpy(picture(240, 320))],),
        path,
        dynamo=False,
        input_names=["image"],
        output_names=names,
        dynamic_axes=axes,
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mask_rcnn(tmp_path):
    path = tmp_path / "mask_rcnn.onnx"
    export(seeded_model(min_size=256, max_size=448), path)
    compiled, session = tensmith.compile(path), reference_session(path)
    for image in (picture(240, 320), picture(333, 150)):
        expected = session.run(None, {"image": image})
        assert len(expected[0]) > 3
        for got, want in zip(compiled(image), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3 * want.max())
