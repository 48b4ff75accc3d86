#pragma once

// Eigen matrices for Session and Model. See docs/cpp.md. A program that includes this header links
// Eigen3::Eigen as well.

#include <oarlock/oarlock.h>

#include <Eigen/Core>

namespace oarlock {

// One row for each sample, laid out as the library's own arrays are.
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The tensor's first axis as the rows, and all its others as the columns.
inline Matrix to_matrix(const Tensor& tensor) {
  const size_t rows = tensor.shape.empty() ? 1 : tensor.shape[0];
  size_t columns = 1;
  for (size_t axis = 1; axis < tensor.shape.size(); ++axis) columns *= tensor.shape[axis];
  return Eigen::Map<const Matrix>(tensor.values.data(), static_cast<Eigen::Index>(rows),
                                  static_cast<Eigen::Index>(columns));
}

// A dense input of a Session. The result points into `rows`, which therefore must not be a
// temporary, such as the conversion of a column-major matrix.
inline InputData dense_input(const Matrix& rows) {
  return {.values = {rows.data(), static_cast<size_t>(rows.size())}};
}
InputData dense_input(Matrix&& rows) = delete;

// Gives a parameter these values. Throws InputError unless they have the shape that `to_matrix`
// gives it.
inline void set_parameter(Session& session, const std::string& name, const Matrix& values) {
  for (const auto& [known, shape] : session.parameters()) {
    if (known != name || shape.empty() || shape[0] == static_cast<size_t>(values.rows())) continue;
    throw InputError("parameter {} has {} rows, and the matrix has {}", name, shape[0],
                     values.rows());
  }
  session.set(name, dense_input(values).values);
}

// Scores rows of numbers, with a column for each of model.columns(), or with all the values of an
// IDX item. Returns [rows, outputs].
inline Matrix predict(const Model& model, const Matrix& rows) {
  const std::vector<std::string>& names = model.columns();
  const bool items = names.size() == 1 && rows.cols() > 1;
  if (!items && names.size() != static_cast<size_t>(rows.cols()))
    throw InputError("the model reads {} columns, and the matrix has {}", names.size(),
                     rows.cols());
  std::vector<Row> fields(rows.rows());
  for (Eigen::Index i = 0; i < rows.rows(); ++i) {
    const auto row = rows.row(i);
    for (size_t j = 0; j < names.size(); ++j) {
      fields[i][names[j]] = items ? Field(std::vector<float>(row.begin(), row.end()))
                                  : Field(double{row[static_cast<Eigen::Index>(j)]});
    }
  }
  return to_matrix(model.predict(fields));
}

}  // namespace oarlock
