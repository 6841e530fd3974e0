import numpy as np
import pytest
from PIL import Image, ImageDraw

from partwhole.data.transforms.drawings import find_drawing


@pytest.mark.parametrize("is_dark", [True, False])
@pytest.mark.parametrize("light_left", [0.2, 0.5])
def test_a_stroke_that_ends_at_a_deep_shadow_is_found(is_dark, light_left):
    strokes = Image.new("1", (120, 120))
    ImageDraw.Draw(strokes).line([45, 45, 75, 45, 55, 95], 1, 6)
    strokes = np.asarray(strokes)
    grey = np.where(strokes, 0.08, 0.9).astype("f4")
    grey[96:] *= light_left
    grey = grey if is_dark else 1 - grey
    drawing = find_drawing(grey, find_sheet=False)
    assert drawing.is_dark == is_dark and np.array_equal(drawing.ink > 0.5, strokes)
