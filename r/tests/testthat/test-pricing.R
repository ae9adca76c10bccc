skip_without_engine()

policies <- transform(MASS::Insurance, Age = factor(Age, ordered = FALSE))
pair <- both(glm(Claims ~ District + Age, poisson, policies, offset = log(Holders)))
own <- pair$ours
reference <- pair$theirs

test_that("relativities are the exponentials of R's coefficients", {
  table <- rf_relativities(own)
  expect_equal(table$relativity[table$relativity != 1], unname(exp(coef(reference))),
               tolerance = 1e-6)
  rebased <- rf_relativities(own, base = list(District = "2"))
  expect_equal(rebased$relativity[rebased$term == "District"][1],
               exp(-coef(reference)[["District2"]]), tolerance = 1e-6)
})

test_that("lift adds up the claims of the training rows, or of others", {
  for (rows in list(NULL, policies[1:40, ])) {
    table <- rf_lift(own, rows, bins = 4)$table
    if (is.null(rows)) rows <- policies
    expect_equal(table$weight, rep(sum(rows$Holders) / 4, 4))
    expect_equal(sum(table$weight * table$actual), sum(rows$Claims))
    expect_equal(sum(table$weight * table$expected),
                 sum(predict(reference, rows, type = "response")), tolerance = 1e-6)
  }
})
