# glmnet on MATRIX.doubles COLUMNS THRESHOLD [LAMBDA ...], whose last columns are y and the fold.
# With lambdas, the answer is the lasso's coefficients. Without, it is a logistic path's
# cross-validated deviance. The time leaves out reading.
suppressMessages(library(glmnet))
given <- commandArgs(TRUE)
columns <- as.integer(given[2])
threshold <- as.numeric(given[3])
lambdas <- as.numeric(given[-(1:3)])
table <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), ncol = columns)
x <- table[, 1:(columns - 2)]
y <- table[, columns - 1]
seconds <- system.time(
  answer <- if (length(lambdas)) {
    as.matrix(glmnet(x, y, lambda = lambdas, thresh = threshold, maxit = 1e7)$beta)
  } else {
    cv.glmnet(x, y, family = "binomial", foldid = table[, columns], thresh = threshold)$cvm
  }
)[["elapsed"]]
cat(sprintf("[%f, [%s]]\n", seconds, paste(sprintf("%.15g", answer), collapse = ",")))
