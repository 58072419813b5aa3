// Until the last step the squares hold Cholesky's factor C, with C C' = H, and each is transposed:
// at[r][s] is C[32 * down + s][32 * across + r]. That is the form that add_product() takes.
#include "kernels/drivers/calibrated/factoring.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lowbit {
namespace {

// Besides its share of itself, a diagonal entry gets this share of the median one, so that an input
// that the samples never used still counts for something. The mean would follow the outliers.
constexpr double kDampingByMedian = 0.01;

// The workspace. The columns' order follows it while they are sorted.
struct Normal {
  double scale;  // brings the greatest diagonal entry to 1
  double floor;  // added to the diagonal, once that is scaled
};

void rank_columns(const FactorProblem& p, const Factor& factor, uint8_t* workspace) {
  const auto diagonal = [&](int64_t col) { return double(p.hessian.get(col, col)); };
  auto* const columns = reinterpret_cast<int32_t*>(workspace + sizeof(Normal));
  int32_t* const end = columns + factor.cols();
  std::iota(columns, end, 0);
  std::sort(columns, end, [&](int32_t a, int32_t b) {
    return diagonal(a) != diagonal(b) ? diagonal(a) < diagonal(b) : a > b;
  });
  clear_bytes(p.out, Factor::squares_at(factor.cols()));
  for (int64_t rank = 0; rank < factor.cols(); ++rank) factor.set_column(rank, columns[rank]);

  const int32_t* used = std::find_if(columns, end, [&](int32_t col) { return diagonal(col) > 0; });
  if (used == end) return store(workspace, Normal{0, 1});
  const double scale = 1 / diagonal(end[-1]);
  const double median = diagonal(used[(end - used) / 2]) * scale;
  store(workspace, Normal{scale, max(kDampingByMedian * median, 0x1p-60)});
}

// The ranks past the last column get an identity. Only H's symmetric part affects a loss.
void copy_row_of_squares(const FactorProblem& p, const Factor& factor, const Normal& normal,
                         int64_t down) {
  const auto entry = [&](int64_t s, int64_t r) -> double {
    if (max(s, r) >= factor.cols()) return s == r ? 1 : 0;
    const int64_t row = factor.column(s);
    const int64_t col = factor.column(r);
    const double both = double(p.hessian.get(row, col)) + double(p.hessian.get(col, row));
    const double value = both / 2 * normal.scale;
    return s == r ? value * (1 + p.damping) + normal.floor : value;
  };
  for (int64_t across = 0; across <= down; ++across) {
    Square& square = factor.square(down, across);
    for (int64_t r = 0; r < kSide; ++r) {
      for (int64_t s = 0; s < kSide; ++s) {
        square.at[r][s] =
            float(clamp(entry(kSide * down + s, kSide * across + r), -0x1p30, 0x1p30));
      }
    }
  }
}

struct alignas(64) Values {
  float at[kSide][kSide];

  Square& as_square() { return *reinterpret_cast<Square*>(this); }
};

// A square of H, less what the columns of squares before it account for.
Values remainder(const Factor& factor, AddProduct add_product, int64_t down, int64_t across) {
  Values values = {};
  for (int64_t before = 0; before < across; ++before) {
    add_product(factor.square(across, before), factor.square(down, before), values.as_square());
  }
  const Square& square = factor.square(down, across);
  for (int64_t r = 0; r < kSide; ++r) {
    for (int64_t s = 0; s < kSide; ++s) values.at[r][s] = square.at[r][s] - values.at[r][s];
  }
  return values;
}

// Divides column r of C by its root, and takes it out of the later columns. `corner` is the square
// on the diagonal, which may be `values` itself.
void eliminate(Values& values, const Square& corner, int64_t r, float root) {
  float column[kSide];
  for (int64_t s = 0; s < kSide; ++s) values.at[r][s] = column[s] = values.at[r][s] / root;
  for (int64_t later = r + 1; later < kSide; ++later) {
    const float share = corner.at[r][later];
    for (int64_t s = 0; s < kSide; ++s) values.at[later][s] -= share * column[s];
  }
}

// Gives a column whose pivot shows that H is not positive semidefinite, or kNoFault.
int64_t factor_corner(const FactorProblem& p, const Factor& factor, AddProduct add_product,
                      int64_t across) {
  Square& corner = factor.square(across, across);
  Values values = remainder(factor, add_product, across, across);
  for (int64_t r = 0; r < kSide; ++r) {
    // The damping alone would leave twice this.
    const float least = corner.at[r][r] * float(p.damping / (1 + p.damping) / 2);
    if (!(values.at[r][r] >= least))
      return factor.column(min(kSide * across + r, factor.cols() - 1));
    for (int64_t s = 0; s < r; ++s) values.at[r][s] = 0;
    eliminate(values, values.as_square(), r, std::sqrt(values.at[r][r]));
  }
  corner = values.as_square();
  return kNoFault;
}

void factor_square(const Factor& factor, AddProduct add_product, int64_t down, int64_t across) {
  const Square& corner = factor.square(across, across);
  Values values = remainder(factor, add_product, down, across);
  for (int64_t r = 0; r < kSide; ++r) eliminate(values, corner, r, corner.at[r][r]);
  factor.square(down, across) = values.as_square();
}

// From C to L and D. The corner goes last, since it has the roots.
void finish_column_of_squares(const Factor& factor, int64_t across) {
  const Square& corner = factor.square(across, across);
  for (int64_t r = 0; r < min(kSide, factor.cols() - kSide * across); ++r) {
    factor.pivots().set(0, factor.column(kSide * across + r), corner.at[r][r] * corner.at[r][r]);
  }
  for (int64_t down = factor.squares_a_side() - 1; down >= across; --down) {
    Square& square = factor.square(down, across);
    Square finished;
    for (int64_t r = 0; r < kSide; ++r) {
      for (int64_t s = 0; s < kSide; ++s) finished.at[s][r] = square.at[r][s] / corner.at[r][r];
    }
    square = finished;
  }
}

}  // namespace

// An item is a row of squares, or in the last step a column of them.
Schedule schedule_factoring(const FactorProblem& p, double nanoseconds_per_product) {
  const int64_t side = ceil_div(p.hessian.cols, kSide);
  const bool is_cholesky = p.step > 0 && p.step <= side;
  const int64_t products = is_cholesky ? (side - p.step) * (p.step + 2) : 2 * side * side;
  return {.run = {side, double(products) * nanoseconds_per_product},
          .prepare = {1, 0},
          .workspace_bytes = int64_t{sizeof(Normal)} + p.hessian.cols * int64_t{sizeof(int32_t)}};
}

int64_t prepare_factoring(const FactorProblem& p, AddProduct add_product, uint8_t* workspace) {
  const Factor factor(p.out, p.hessian.cols);
  if (p.step == 0) rank_columns(p, factor, workspace);
  if (p.step == 0 || p.step > factor.squares_a_side()) return kNoFault;
  return factor_corner(p, factor, add_product, p.step - 1);
}

int64_t run_factoring(const FactorProblem& p, AddProduct add_product, const uint8_t* workspace,
                      int64_t begin, int64_t end) {
  const Factor factor(p.out, p.hessian.cols);
  for (int64_t item = begin; item < end; ++item) {
    if (p.step == 0) {
      copy_row_of_squares(p, factor, load<Normal>(workspace), item);
    } else if (p.step > factor.squares_a_side()) {
      finish_column_of_squares(factor, item);
    } else if (item >= p.step) {
      factor_square(factor, add_product, item, p.step - 1);
    }
  }
  return kNoFault;
}

}  // namespace lowbit
