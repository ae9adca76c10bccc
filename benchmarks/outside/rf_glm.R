# rf_glm, from LIBRARY, on a data frame of FLIGHTS.csv. The answer is the deviance.
arguments <- commandArgs(TRUE)
.libPaths(c(arguments[2], .libPaths()))
flights <- read.csv(arguments[1])
formula <- late ~ carrier + origin + dest + factor(month) + factor(hour) + distance
seconds <- numeric()
for (run in 1:20) {
  # One destination has a single flight, and so a warning of separation.
  began <- Sys.time()
  fit <- suppressWarnings(relfit::rf_glm(formula, binomial, flights))
  seconds[run] <- as.numeric(Sys.time() - began, units = "secs")
}
cat(sprintf("[%f, %.10f]\n", min(seconds), fit$deviance))
