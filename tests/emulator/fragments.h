// Which matrix element each lane's registers hold in the int8 mma instructions.
// test_fragments.py checks these against CuTe's tables.
namespace fragments {

struct Element {
  int item, column;  // For A and B, `column` runs along k. For C, `item` is of A and `column` of B.
};

// `byte` counts through a lane's registers. m8n8k16 uses only the first register of A and of B.
constexpr Element a(int lane, int byte) { return {lane / 4 + (byte & 4 ? 8 : 0), (byte & 8 ? 16 : 0) + lane % 4 * 4 + byte % 4}; }
constexpr Element b(int lane, int byte) { return {lane / 4, (byte & 4 ? 16 : 0) + lane % 4 * 4 + byte % 4}; }
constexpr Element c(int lane, int word) { return {lane / 4 + (word & 2 ? 8 : 0), lane % 4 * 2 + word % 2}; }

}  // namespace fragments
