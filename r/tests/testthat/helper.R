skip_without_engine <- function() {
  if (!nzchar(Sys.getenv("CI"))) skip_if_not(has_engine(), "there is no Python engine")
}

expect_close <- function(actual, expected, tolerance = 1e-6, ...) {
  expect_equal(actual, expected, tolerance = tolerance, ...)
}

# Evaluates a call to one of R's functions, and the same call to relfit's.
both <- function(call, env = parent.frame()) {
  theirs <- substitute(call)
  ours <- theirs
  ours[[1]] <- as.name(paste0("rf_", sub(".*:", "", deparse(theirs[[1]]))))
  # R's optimisers stop early by default.
  if (identical(theirs[[1]], quote(glm))) theirs$control <- quote(list(epsilon = 1e-14, maxit = 99))
  list(ours = eval(ours, env), theirs = eval(theirs, env))
}

# Each function must give the same for both models.
expect_same <- function(pair, ..., tolerance = 1e-6) {
  functions <- list(...)
  labels <- vapply(as.list(substitute(list(...)))[-1], deparse1, "")
  for (i in seq_along(functions)) {
    f <- functions[[i]]
    expect_close(f(pair$ours), f(pair$theirs), tolerance, label = labels[i])
  }
}

expect_same_fit <- function(call, env = parent.frame()) {
  pair <- do.call(both, list(substitute(call), env))
  expect_same(pair, coef, vcov, deviance, nobs, df.residual, fitted, residuals, predict, AIC)
  invisible(pair)
}

# What is printed, without the call and the count of iterations.
printed <- function(x) {
  lines <- capture.output(print(x))
  call <- grep("^Call:", lines)[1]
  if (!is.na(call)) lines <- lines[-seq(call, call + match("", lines[-seq_len(call)]))]
  grep("iterations", lines, value = TRUE, invert = TRUE)
}

printed_summary <- function(x) printed(summary(x))

# Runs R code in a new process, and returns its output.
in_new_r <- function(code, env = character(), errors = TRUE) {
  code <- do.call(bquote, list(substitute(code), parent.frame()))
  writeLines(c("library(relfit)", deparse(code)), script <- tempfile(fileext = ".R"))
  env <- c(env, paste0("R_LIBS=", paste(.libPaths(), collapse = .Platform$path.sep)))
  suppressWarnings(system2(file.path(R.home("bin"), "Rscript"), script, TRUE, errors, env = env))
}

csv_of <- function(data) {
  path <- tempfile(fileext = ".csv")
  utils::write.csv(data, path, row.names = FALSE)
  path
}
