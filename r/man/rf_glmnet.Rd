\name{rf_glmnet}
\alias{rf_glmnet}
\alias{coef.rf_glmnet}
\alias{predict.rf_glmnet}
\title{The elastic net, from a formula}
\description{
A path of penalised fits with cross-validation, with the results of \code{cv.glmnet} in
\pkg{glmnet}.
}
\usage{
rf_glmnet(formula, data = NULL, family = "gaussian", weights, offset, subset,
          alpha = 1, nlambda = 100, lambda.min.ratio = NULL, lambda = NULL,
          standardize = TRUE, penalty.factor = NULL, nfolds = 10, foldid,
          na.action = getOption("na.action"), contrasts = NULL,
          memory_limit = NULL, threads = NULL, cluster = NULL)

\method{coef}{rf_glmnet}(object, s = NULL, ...)

\method{predict}{rf_glmnet}(object, newdata = NULL, s = NULL,
        type = c("link", "response", "class"), ...)
}
\arguments{
\item{formula, data, weights, offset, subset, na.action, contrasts, memory_limit, threads,
  cluster}{as in \code{\link{rf_glm}}.}
\item{family}{as in \code{\link{rf_glm}}, or \code{"multinomial"} or \code{"cox"}.}
\item{alpha}{1 for the lasso, 0 for ridge, or anything between.}
\item{nlambda, lambda.min.ratio}{the most lambdas, and the least as a share of the largest.}
\item{lambda}{the lambdas themselves.}
\item{standardize}{whether the penalty treats each column as of variance 1.}
\item{penalty.factor}{a multiplier of the penalty for each column but the intercept, or for some
  of them by name.}
\item{nfolds}{how many folds to draw, or 0 for no cross-validation. \code{set.seed} fixes them,
  though not to the folds that \pkg{glmnet} would draw.}
\item{foldid}{the column that gives each row's fold.}
\item{object}{a result of \code{rf_glmnet}.}
\item{s}{lambdas, \code{"lambda.1se"} or \code{"lambda.min"}. The default is
  \code{"lambda.1se"} or, without folds, the whole path. A lambda that is not on the path is
  fitted exactly, which needs the process that fitted the path.}
\item{newdata}{anything that \code{data} may be. See \link{rf_model} for a lazy table.}
\item{type}{the scale of the predictions. \code{"class"} is for the multinomial family.}
\item{...}{not used.}
}
\value{
A list with \code{lambda}, \code{df}, \code{dev.ratio}, \code{nulldev} and \code{nobs} and, with
folds, \code{cvm}, \code{cvsd}, \code{lambda.min} and \code{lambda.1se}. It also has methods for
\code{print}, \code{plot} and \code{broom::tidy}. \code{coef} and \code{predict} give ordinary
matrices, with a column for each lambda.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
set.seed(1)
path <- rf_glmnet(mpg ~ ., mtcars, nfolds = 4)
coef(path, "lambda.min")
plot(path)
\dontshow{\})}
}
