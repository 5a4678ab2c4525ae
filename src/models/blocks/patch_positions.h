#pragma once

#include <array>
#include <span>
#include <vector>

#include "media/image.h"
#include "models/blocks/stepped_tower.h"

// How a tower knows where a patch lies: by a learned table, by RoPE, or by both.
namespace taruca {

// What becomes of the table position_embd for a grid of patches.
enum class Stretch2d {
    no_table,
    none,     // the grid is always the table's
    corners,  // bilinear, with its corners on the grid's
    smooth,   // bilinear, with antialiasing
    bicubic,  // with a = -3/4
    by_axis,  // it is a table for columns and one for lines, and their rows are added
};

// Where the table has a row for class_embd, a row that joins the patches and is dropped after the layers.
enum class ClassRow { none, first, last };

class PositionTable {
public:
    PositionTable(const Scope& tower, Stretch2d stretch, ClassRow class_row);

    int width() const { return stretch_ == Stretch2d::no_table ? 0 : width_; }

    // Adds to the last width() values of each row. A row's position is its line and its column.
    void add_to(TowerRows& rows, ImageSize grid) const;

    // Appends any class row, at position 0. The patches then count from 1.
    void add_class_row(TowerRows& stream) const;

private:
    Stretch2d stretch_;
    ClassRow class_row_;
    int width_;
    Tensor table_{};
    Tensor class_embedding_{};
    int side_ = 0;
};

// Half of a head's pairs follow a patch's line, and half its column.
struct AxialRope {
    Rope::Pairing pairing = Rope::Pairing::half;
    bool columns_first = false;
    bool alternates = false;  // the two take turns, and do not lie in runs
    bool staggered = false;   // the second's frequencies lie between the first's
    double base = 1e4;        // unless rope.freq_base says otherwise
};

RopeId axial_rope(const Scope& tower, int head_size, const AxialRope& options);

}  // namespace taruca
