"""The start of the ONNX graph: cuts the region and resizes as the decoder does, so that a client need not."""

import onnx
import onnx.parser

from streamalign.images import Framing

OPSET = 20
# Pillow's bicubic filter. Like Pillow, the graph goes across and then down, and rounds to bytes after each.
_BICUBIC = 'mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1'
_GRAPH = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
framing (uint8[N, H, W, 3] images) => (uint8[N, rows, columns, 3] pixels)
<double[2] first = {{{top!r}, {left!r}}}, double[2] last = {{{bottom!r}, {right!r}}}, int64[2] axes = {{1, 2}},
 int64[1] one = {{1}}, int64[{count}, 2] shapes = {{{shapes}}}, int64[{count}] places = {{{places}}},
 float half = {{0.5}}, float black = {{0}}, float white = {{255}}>
{{
    sides = Shape <start = 1, end = 3> (images)
    lengths = Cast <to = 11> (sides)
    from_exact = Mul (lengths, first)
    from_rounded = Round (from_exact)
    from_whole = Cast <to = 7> (from_rounded)
    from_most = Sub (sides, one)
    starts = Min (from_whole, from_most)
    to_exact = Mul (lengths, last)
    to_rounded = Round (to_exact)
    to_whole = Cast <to = 7> (to_rounded)
    to_least = Add (starts, one)
    ends = Max (to_whole, to_least)
    cut = Slice (images, starts, ends, axes)
    planes = Transpose <perm = [0, 3, 1, 2]> (cut)
    values = Cast <to = 1> (planes)

    cut_sides = Sub (ends, starts)
    cut_lengths = Cast <to = 11> (cut_sides)
    cut_height, cut_width = Split <num_outputs = 2> (cut_lengths)
    shape_lengths = Cast <to = 11> (shapes)
    heights, widths = Split <axis = 1, num_outputs = 2> (shape_lengths)
    tall = Mul (heights, cut_width)
    wide = Mul (widths, cut_height)
    taller = Div (tall, wide)
    wider = Reciprocal (taller)
    misfits = Max (taller, wider)
    closest = ArgMin <keepdims = 0> (misfits)
    place = Gather (places, closest)
    no_other_aspect_ratio = Gather (shapes, place)
    size = Squeeze (no_other_aspect_ratio)
    height, width = Split <num_outputs = 2> (size)

    kept_across = Shape <end = 3> (values)
    shape_across = Concat <axis = 0> (kept_across, width)
    across = Resize <{bicubic}> (values, "", "", shape_across)
    across_raised = Add (across, half)
    across_rounded = Floor (across_raised)
    narrow = Clip (across_rounded, black, white)

    kept_down = Shape <end = 2> (values)
    shape_down = Concat <axis = 0> (kept_down, size)
    down = Resize <{bicubic}> (narrow, "", "", shape_down)
    down_raised = Add (down, half)
    down_rounded = Floor (down_raised)
    resized = Clip (down_rounded, black, white)

    bytes = Cast <to = 2> (resized)
    pixels = Transpose <perm = [0, 2, 3, 1]> (bytes)
}}
"""


def framing(seen: Framing, ir_version: int, only: tuple[int, int] | None = None) -> onnx.ModelProto:
    """`images` of any height and width to `pixels`. A frame that would get another shape than `only` is an error."""
    edges = dict(zip(("left", "top", "right", "bottom"), map(float, seen.region or (0, 0, 1, 1)), strict=True))
    shapes = seen.shapes()
    places = (at if only in (None, shape) else len(shapes) for at, shape in enumerate(shapes))
    tables = {
        "shapes": ", ".join(str(side) for shape in shapes for side in shape),
        "places": ", ".join(map(str, places)),
    }
    text = _GRAPH.format(ir_version=ir_version, opset=OPSET, count=len(shapes), bicubic=_BICUBIC, **edges, **tables)
    return onnx.parser.parse_model(text)
