import pytest
from PIL import Image

from partwhole import Frame, InputError
from partwhole.data.readers.frames import find_frames_table, read_frames

HEADER = "file_name,label,x,y,angle,scale\n"
KEY, NUT = ("key", Frame(12.5, 30, -45, 1.1)), ("Wing nut", Frame(1250, 8, 170, 0.9))


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        Image.new("L", (4, 4)).save(tmp_path / f"{name}.png")

    def call(text, classes=("key", "Wing nut"), include=(), name="frames.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return {file.stem: rows for file, rows in read_frames(find_frames_table(tmp_path), classes, include).items()}

    return call


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (HEADER + "a.png,key,12.5,30,-45,1.1\na.png,Wing nut,1250,8,170,0.9\n", {}),
        (
            HEADER + "a.png, KEY ,12.5,30,315,1.1\r\n\r\na.png,wing nut,1250,8,170,0.9\r\nb.png,,,,,",
            {"encoding": "utf-8-sig"},
        ),
        ("Scale;Image;Class;X (px);Y (px);Angle (deg)\n1,1;a.png;key;12,5;30;−45°\n0,9;a.png;Wing nut;1250;8;170", {}),
        (
            (HEADER + "a.png,key,12.5,30,-45,1.1\na.png,Wing nut,1250,8,170,0.9").replace(",", "\t"),
            {"name": "Frames.tsv"},
        ),
    ],
)
def test_a_table_as_people_save_it_and_scenes_without_a_row_are_empty(read, text, options):
    assert read(text, **options) == {"a": [KEY, NUT], "b": [], "c": []}


def test_one_class_needs_no_labels_and_include_picks_scenes(read):
    assert read("file,x,y,angle,scale\nb.png,12.5,30,-45,1.1", ["key"], "[ab].png") == {"a": [], "b": [KEY]}
    with pytest.raises(InputError, match="matches no image"):
        read(HEADER + "a.png,key,9,9,0,1", include="*.jpg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.png,bolt,9,9,0,1", "Line 2 .* 'bolt'.* key, Wing nut"),
        (HEADER + "a.png,key,9,9,,1", "Line 2 .* '' for angle"),
        (HEADER + "a.png,key,nan,9,0,1", "'nan' for x"),
        (HEADER + 'a.png,key,"1,250",9,0,1', "'1,250' for x"),
        (HEADER + "a.png,key,9,9,0,0", "the scale 0"),
        (HEADER + "a.png,key,9,9,0,1\na.png,key,9,9,360,1", "Line 3 .* repeats line 2"),
        (HEADER + "a.png,key,0.4,0.7,0,1", "in pixels"),
        (HEADER + "z.png,key,9,9,0,1", "z.png"),
        ("file_name,x,y,angle,scale\na.png,9,9,0,1", "no column label"),
        ("file_name,label,x,cx,y,angle,scale\na.png,key,9,9,9,0,1", "two columns that could be x"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
