\name{rf_coxph}
\alias{rf_coxph}
\title{Cox's proportional hazards}
\description{
\code{coxph} of \pkg{survival}, for data of any size.
}
\usage{
rf_coxph(formula, data = NULL, weights, subset, na.action = getOption("na.action"),
         init, control, ties = c("efron", "breslow", "exact"), singular.ok = TRUE,
         robust = NULL, model = FALSE, x = FALSE, y = TRUE, tt, method = ties, id,
         cluster = NULL, istate, statedata, nocenter = c(-1, 0, 1), ...,
         memory_limit = NULL, threads = NULL)
}
\arguments{
\item{formula}{its response is \code{Surv(time, status)} or \code{Surv(start, stop, status)}. It may
  have \code{strata()} and \code{cluster()}. Frailty and penalised terms are refused.}
\item{data, weights, subset, na.action, singular.ok, memory_limit, threads}{as in
  \code{\link{rf_glm}}.}
\item{ties, method}{\code{"efron"} or \code{"breslow"}.}
\item{robust}{whether the errors are a sandwich. By default they are if there are clusters, if a
  subject has several events, or if a weight is not whole.}
\item{id}{the column that tells the subjects apart.}
\item{cluster}{a column whose groups of rows may be correlated; or the result of
  \code{\link{rf_cluster}}. To have both, put \code{cluster()} in the formula.}
\item{init, model, x, y}{have no effect.}
\item{control, ...}{the settings of \code{coxph.control}. The engine always iterates to
  convergence, and always merges times that differ by rounding.}
\item{nocenter}{must be left as it is.}
\item{tt, istate, statedata}{are refused.}
}
\value{
A model that inherits from \code{coxph}. See \link{rf_model} for its methods. \code{survfit},
\code{cox.zph} and the other residuals are computed by \pkg{survival}, from rows in R's memory.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
library(survival)
fit <- rf_coxph(Surv(time, status) ~ age + ph.ecog + strata(sex), lung)
summary(fit)
predict(fit, lung[1:3, ], type = "risk")
\dontshow{\})}
}
