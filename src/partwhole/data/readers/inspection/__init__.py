"""Good and defective images: plain folders, the layouts of MVTec AD and LOCO, and labelled data."""

from partwhole.data.readers.inspection.good_images import open_good_images
from partwhole.data.readers.inspection.inspection_set import InspectionSet, open_inspection_set

__all__ = ["InspectionSet", "open_good_images", "open_inspection_set"]
