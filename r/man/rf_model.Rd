\name{rf_model}
\alias{rf_model}
\alias{predict.rf_glm}
\alias{predict.rf_lm}
\title{Methods for relfit's models}
\description{
A model answers the generics that R's own does, with the same results.
}
\details{
These are computed by the engine, on data of any size: \code{print}, \code{summary}, \code{coef},
\code{vcov}, \code{confint}, \code{logLik}, \code{AIC}, \code{BIC}, \code{nobs}, \code{deviance},
\code{formula}, \code{anova}, \code{drop1}, \code{add1}, \code{update} and \code{step};
\code{tidy} and \code{glance} of \pkg{broom}; \code{vcovHC} and \code{vcovCL} of \pkg{sandwich},
with the types HC0 to HC3; and \code{coeftest} of \pkg{lmtest}. \code{confint} profiles the
likelihood of a glm or an ordinal model, unless it is given \code{method = "wald"}.

These bring a value for each row into R: \code{predict}, \code{fitted}, \code{residuals},
\code{hatvalues}, \code{cooks.distance}, \code{rstandard}, \code{rstudent},
\code{influence(do.coef = FALSE)}, \code{plot} and \code{augment}. Any other function for R's
models gets the components that it asks for, and may need the whole model matrix. The option
\code{relfit.max_rows} guards R's memory against them. Above it, a summary leaves out the
quantiles of the residuals.
}
\section{One wide factor}{
If the coefficients' whole covariance does not fit in \code{memory_limit}, the engine eliminates the
widest factor or interaction. The summary still has every standard error, and
\code{\link{rf_robust}} gives robust ones. \code{confint} and \code{tidy} give Wald intervals, for
a glm with a warning unless \code{confint} has \code{method = "wald"}. The functions above that
bring a value for each row all work. These need a higher limit: \code{vcov}, profile intervals,
\code{add1}, \pkg{sandwich}, \code{coeftest}, and whatever decomposes the model matrix, such as
\code{dfbeta} and \code{predict(type = "terms")}.
}
\section{Predicting}{
\code{newdata} may be anything that \code{data} may. For a lazy table, the result is a lazy table
with a further column, \code{prediction}, which its database computes. That works in DuckDB,
SQLite, PostgreSQL, MariaDB and MySQL. It is \code{NULL} for a level that the fit did not see. Some versions of
\pkg{RSQLite} lack the function \code{MOD}, which \code{\%\%} and \code{\%/\%} need.
}
\section{Differences from R}{
\itemize{
\item The fit iterates further than R's default, so the last digits differ. So do profile
  intervals, which R interpolates and the engine solves for.
\item A prediction that the data do not determine, as in an empty cell of an interaction, is
  \code{NA} for \code{newdata}. R gives an arbitrary number, and a warning. The training rows of a
  level whose weights are all zero have R's numbers, which take aliased coefficients for zero.
\item \code{mean}, \code{sd} and their like in a formula keep their training values in
  \code{predict}. R computes them again from the new rows.
\item With an offset, R-squared and F compare the model with the offset and the intercept. R 4.2
  counts the offset as explained.
\item Offsets and weights count everywhere, also where \pkg{MASS} and \pkg{survival} drop them, in
  \code{predict} and \code{anova}.
\item Rows of weight zero, or with no trials, do not count in the robust errors that the engine
  computes, nor in the AIC and the chi-square tests by which \code{drop1}, \code{add1} and
  \code{step} compare linear models. \pkg{sandwich} and R count them as observations.
\item An empty cell in a file is missing, where \code{read.csv} keeps an empty text as a level.
\item \code{rf_lm} takes one response, and no \code{keep.order}. A link must be one of R's named ones.
\item There is a warning whenever an estimate runs off to infinity.
\item A model with absorbed effects has no model matrix, so functions that need one refuse it.
}
}
\seealso{\code{\link{rf_robust}}, \code{\link{rf_save}}}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
fit <- rf_glm(am ~ wt + qsec, binomial, mtcars)
confint(fit)
drop1(fit, test = "Chisq")
predict(fit, head(mtcars), type = "response")
\dontshow{\})}
}
