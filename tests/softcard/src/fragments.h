// Which matrix element each lane's registers hold in the int8 mma and wgmma instructions.
// test_fragments.py checks these against CuTe's tables.
#pragma once

// For A and B, `column` runs along k. For C, `row` is a row of A and `column` is a row of B.
typedef struct {
  int row;
  int column;
} Element;

// `byte` counts through a lane's registers. m8n8k16 uses only the first register of A and of B.
static inline Element a_element(int lane, int byte) {
  Element element;
  element.row = lane / 4 + (byte & 4 ? 8 : 0);
  element.column = (byte & 8 ? 16 : 0) + lane % 4 * 4 + byte % 4;
  return element;
}

static inline Element b_element(int lane, int byte) {
  Element element;
  element.row = lane / 4;
  element.column = (byte & 4 ? 16 : 0) + lane % 4 * 4 + byte % 4;
  return element;
}

// For wgmma, `thread` counts through the four warps of a group, and `word` goes beyond 3.
static inline Element c_element(int thread, int word) {
  const int lane = thread % 32;
  Element element;
  element.row = thread / 32 * 16 + lane / 4 + (word & 2 ? 8 : 0);
  element.column = word / 4 * 8 + lane % 4 * 2 + word % 2;
  return element;
}
