# R's glm on FLIGHTS.csv. The time leaves out reading. The answer is the deviance.
flights <- read.csv(commandArgs(TRUE)[1])
formula <- late ~ carrier + origin + dest + factor(month) + factor(hour) + distance
seconds <- system.time(fit <- glm(formula, binomial, flights))[["elapsed"]]
status <- readLines("/proc/self/status")
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", status, value = TRUE))) * 1024 / 1e6
cat(sprintf("[%f, %.10f, %f]\n", seconds, fit$deviance, peak))
