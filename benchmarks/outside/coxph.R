# R's coxph on LIFETIMES.csv. The time leaves out reading.
# The answer is the coefficients, their errors, and the concordance with its error.
library(survival)
rows <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric")
seconds <- system.time(fit <- coxph(Surv(time, status) ~ ., rows))[["elapsed"]]
answer <- c(coef(fit), sqrt(diag(vcov(fit))), fit$concordance[c("concordance", "std")])
status <- readLines("/proc/self/status")
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", status, value = TRUE))) * 1024 / 1e6
cat(sprintf("[%f, [%s], %f]\n", seconds, toString(sprintf("%.12g", answer)), peak))
