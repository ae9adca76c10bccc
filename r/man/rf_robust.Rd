\name{rf_robust}
\alias{rf_robust}
\title{Coefficients with robust errors}
\description{
The standard errors of \code{vcovHC} and \code{vcovCL} in \pkg{sandwich}, with their tests and Wald
intervals. It forms no covariance matrix in R, so it also serves a fit with
\link[=rf_model]{one wide factor}.
}
\usage{
rf_robust(object, type = "HC1", cluster = NULL, level = 0.95)
}
\arguments{
\item{object}{a model from \code{\link{rf_lm}} or \code{\link{rf_glm}}.}
\item{type}{\code{"HC0"}, \code{"HC1"}, \code{"HC2"} or \code{"HC3"}. A fit with one wide factor
  takes the first two. \pkg{sandwich} has other defaults: HC3 without clusters, and HC0 for a glm
  with them.}
\item{cluster}{a formula such as \code{~firm} or, for data in memory, a value for each row. A fit
  with one wide factor takes one column.}
\item{level}{of the intervals.}
}
\value{
A data frame of \code{term}, \code{estimate}, \code{std_error}, \code{statistic}, \code{p_value},
\code{lower} and \code{upper}. As in \code{summary}, tests use t wherever the dispersion is
estimated. Intervals use t for a linear model, and otherwise z.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
fit <- rf_lm(weight ~ Time + Diet, ChickWeight)
rf_robust(fit, cluster = ~Chick)
\dontshow{\})}
}
