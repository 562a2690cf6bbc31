"""How rows are ordered into tiles with bounds. The cuda and cpu backends share all of it.

Narrow tables become a `Tree` of boxes, and a search visits few of its leaves. Wide ones become
a `TileLayout` of int8 codes, and a search screens most of them. A *position* is a slot in a tile;
`order[position]` is the row in it, or `NO_ROW` for padding.
"""
