"""GLOM on a backbone's patch features: python scripts/glom_on_photographs.py FOLDER OUT.png [COUNT]"""

import sys
from pathlib import Path

import torch
from torch.nn import functional

import partwhole
from partwhole.data import DataSet
from partwhole.data.dataset import unlabelled
from partwhole.data.readers.files import find_images
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.models.backbone import IMAGENET, Backbone
from partwhole.parsing.island_pictures import island_sheet

SIDE, COMPONENTS, SHOWN = 224, 16, 12

folder, out, count = sys.argv[1], Path(sys.argv[2]), int((*sys.argv, 600)[3])
torch.manual_seed(0)
paths = find_images([folder])
photos = torch.stack([Preprocessing().read(paths[k], (3, SIDE, SIDE)) for k in torch.randperm(len(paths))[:count]])
backbone, (mean, std) = Backbone("facebook/dinov2-small"), torch.tensor(IMAGENET).view(2, 3, 1, 1)
with torch.no_grad():
    patches = torch.cat([backbone((few - mean) / std) for few in photos.split(8)]).movedim(1, 3)

# The main components, squeezed into [0, 1] as pixels are.
patches = patches - patches.mean((0, 1, 2))
components = patches @ torch.pca_lowrank(patches.flatten(0, 2), COMPONENTS)[2]
features = (255 * (components / components.std()).sigmoid()).byte().movedim(3, 1)

data = DataSet("", (), train=unlabelled(features[SHOWN:]))
run = partwhole.train(data, model="glom", epochs=20, out=out.with_suffix(""), model_options={"receptive_radius": 1})
trees = [run.model.parse(image / 255) for image in features[:SHOWN]]
rows = {level.name: [tree.levels[k].labels for tree in trees] for k, level in enumerate(trees[0].levels)}
large = {name: functional.interpolate(torch.stack(row)[None].float(), SIDE)[0].long() for name, row in rows.items()}
out.write_bytes(island_sheet(photos[:SHOWN], large))
