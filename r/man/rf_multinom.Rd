\name{rf_multinom}
\alias{rf_multinom}
\alias{rf_polr}
\title{Models of unordered and ordered classes}
\description{
\code{multinom} of \pkg{nnet} and \code{polr} of \pkg{MASS}, for data of any size.
}
\usage{
rf_multinom(formula, data = NULL, weights, subset, na.action = getOption("na.action"),
            contrasts = NULL, Hess = FALSE, summ = 0, censored = FALSE, model = FALSE,
            ..., memory_limit = NULL, threads = NULL, cluster = NULL)

rf_polr(formula, data = NULL, weights, start = NULL, ..., subset,
        na.action = getOption("na.action"), contrasts = NULL, Hess = FALSE,
        model = TRUE, method = c("logistic", "probit", "loglog", "cloglog", "cauchit"),
        memory_limit = NULL, threads = NULL, cluster = NULL)
}
\arguments{
\item{formula}{its response is a factor, or for \code{rf_multinom} also text or a matrix of
  counts. Text in a file has no order, so for \code{rf_polr} write
  \code{ordered(grade, levels = c("low", "mid", "high"))}.}
\item{data, weights, subset, na.action, contrasts, memory_limit, threads, cluster}{as in
  \code{\link{rf_glm}}.}
\item{method}{the distribution behind the classes. \pkg{MASS} cuts the tails of
  \code{"cauchit"} off, and the engine does not, so its estimates may differ by a percent.}
\item{start}{the slopes and then the cuts to start from.}
\item{censored}{must be \code{FALSE}.}
\item{Hess, summ, model}{have no effect.}
\item{...}{the settings of R's optimisers, such as \code{maxit}, which have no effect. The engine
  takes Newton's steps to convergence, so R's results differ from about the fourth digit.}
}
\value{
A model that inherits from \code{multinom} or \code{polr}. See \link{rf_model} for its methods.
With \code{type = "probs"}, a lazy table gains a column for each class.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
rf_multinom(Species ~ Sepal.Width, iris)

fit <- rf_polr(Sat ~ Infl + Cont, MASS::housing, Freq)
summary(fit)
predict(fit, MASS::housing[1:3, ], type = "probs")
\dontshow{\})}
}
