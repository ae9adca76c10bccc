\name{rf_relativities}
\alias{rf_relativities}
\alias{rf_lift}
\title{Relativities and lift, for pricing}
\description{
\code{rf_relativities} shows a model with a log or logit link as a tariff. \code{rf_lift} compares
actual and expected totals in bins of equal exposure, in order of the predicted rate.
}
\usage{
rf_relativities(object, at = NULL, base = NULL, level = 0.95)

rf_lift(object, newdata = NULL, exposure = NULL, bins = 10, in_subset = NULL)
}
\arguments{
\item{object}{a model from \code{\link{rf_glm}}.}
\item{at}{a named list of the values to show, by rating factor.}
\item{base}{a named list of the base value of some rating factors.}
\item{level}{of the intervals.}
\item{newdata}{rows with the response too, in any form that \code{data} may have. The default is the
  training data.}
\item{exposure}{a column or an expression, as text. The default is the exponential of the offset
  under a log link, and otherwise the prior weight.}
\item{bins}{how many.}
\item{in_subset}{whether only the rows of \code{newdata} that meet the fit's \code{subset} count. It
  must be given if some do and some do not.}
}
\value{
\code{rf_relativities} returns a data frame of \code{term}, \code{level}, \code{relativity},
\code{lower} and \code{upper}. Its first row is the base rate, which times one row of each other term
is the prediction. \code{rf_lift} returns a list of a \code{table}, with \code{bin}, \code{weight},
\code{actual} and \code{expected}, and Gini's index, \code{gini}.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
fit <- rf_glm(breaks ~ wool + tension, poisson, warpbreaks)
rf_relativities(fit, base = list(tension = "M"))
rf_lift(fit, bins = 3)
\dontshow{\})}
}
