library(testthat)
library(relfit)

test_check("relfit")
