// A Session with Eigen matrices, through the public headers.

#include <oarlock/eigen.h>

#include "tests/support/helpers.h"

namespace oarlock {
namespace {

TEST(EigenMatrices, ASessionTakesAndGivesThem) {
  Program program;
  const Value y = fc(program.input("x", dense_vector(3)), 2);
  Session session(program);
  const Eigen::MatrixXf weights{{1, 2}, {3, 4}, {5, 6}};  // Column-major.
  set_parameter(session, "fc_0.w_0", weights);
  EXPECT_EQ(to_matrix(session.get("fc_0.w_0")), weights);
  EXPECT_THAT([&] { set_parameter(session, "fc_0.w_0", weights.transpose()); },
              refuses("has 3 rows"));

  const Matrix x{{1, 0, -1}, {2, 1, 0}};
  EXPECT_EQ(to_matrix(session.compute({{"x", dense_input(x)}}, y)), (Matrix{{-4, -4}, {5, 8}}));
}

}  // namespace
}  // namespace oarlock
