"""anomalib's PatchCore, as a script: it reads the good and the test images' paths, and prints the tests' scores."""

import json
import sys

import torch
from anomalib.models import Patchcore  # type: ignore[import-not-found]
from PIL import Image
from torchvision.transforms.functional import to_tensor  # type: ignore[import-not-found]

_CORESET_SHARE = 0.01  # the paper's, which scores as its default of 0.1 does and takes a tenth of the time


@torch.no_grad()
def main() -> None:
    good, tests = json.load(sys.stdin)
    torch.manual_seed(0)
    module = Patchcore()
    model, transform = module.model, module.pre_processor.transform

    def read(path: str) -> torch.Tensor:
        return transform(to_tensor(Image.open(path).convert("RGB")))[None]

    model.train()  # in which it stores each image's patches
    for path in good:
        model(read(path))
    model.subsample_embedding(max(_CORESET_SHARE, min(2 / len(good), 0.1)))
    model.eval()
    print(json.dumps([float(model(read(path)).pred_score) for path in tests]))


if __name__ == "__main__":
    main()
