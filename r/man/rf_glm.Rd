\name{rf_glm}
\alias{rf_glm}
\alias{rf_lm}
\title{Linear and generalised linear models}
\description{
\code{\link[stats]{lm}} and \code{\link[stats]{glm}} for data of any size.
}
\usage{
rf_lm(formula, data = NULL, subset, weights, na.action = getOption("na.action"),
      method = "qr", model = TRUE, x = FALSE, y = FALSE, qr = TRUE,
      singular.ok = TRUE, contrasts = NULL, offset,
      memory_limit = NULL, threads = NULL, cluster = NULL)

rf_glm(formula, family = stats::gaussian, data = NULL, weights, subset,
       na.action = getOption("na.action"), start = NULL, etastart, mustart, offset,
       control = list(...), model = TRUE, method = "glm.fit", x = FALSE, y = TRUE,
       singular.ok = TRUE, contrasts = NULL, ...,
       memory_limit = NULL, threads = NULL, cluster = NULL)
}
\arguments{
\item{formula}{a formula. In \code{y ~ x | firm + year}, the effects of the factors after the bar
  are absorbed, so they may have millions of levels.}
\item{data}{a data frame; a path, glob or address of files; the result of \code{\link{rf_read}};
  or a lazy table of \pkg{dbplyr}, which is fetched in chunks.}
\item{family}{one of R's families, \code{MASS::negative.binomial(theta)}, or
  \code{statmod::tweedie}. With \code{"negative.binomial"}, theta is estimated.}
\item{subset, weights, offset}{expressions in the data's columns and the workspace's values.}
\item{na.action}{\code{na.omit}, \code{na.exclude} or \code{na.fail}.}
\item{contrasts}{a list of contrasts by factor. A factor's attribute and
  \code{options(contrasts = )} count too.}
\item{start}{the coefficients to start from.}
\item{singular.ok}{whether aliased columns are allowed.}
\item{method}{must be left as it is.}
\item{model, x, y, qr}{have no effect: these components are made when first asked for.}
\item{etastart, mustart, control, ...}{have no effect: the engine finds its own start, and iterates
  until the coefficients settle.}
\item{memory_limit}{such as \code{"4GB"}. Rows beyond it go to a temporary file. The default is
  \code{"1GB"}.}
\item{threads}{by default, one for each core.}
\item{cluster}{the result of \code{\link{rf_cluster}}, to fit on its workers.}
}
\details{
The engine evaluates the common functions in formulas, such as \code{log}, \code{factor},
\code{cut}, \code{poly} and \code{ns}. R evaluates any other, which needs the data in memory. On
files and lazy tables, such a function is refused by name.

A model of a file reads that file again for whatever needs its rows, such as \code{residuals} or
\code{drop1}. A lazy table is fetched once, and held in a temporary file.
}
\value{
A model that inherits from \code{lm} or \code{glm}. See \link{rf_model} for its methods.
}
\examples{
\dontshow{if (relfit:::has_engine()) withAutoprint(\{}
fit <- rf_glm(breaks ~ wool * tension, poisson, warpbreaks)
summary(fit)

# The same call on a file
path <- tempfile(fileext = ".csv")
write.csv(airquality, path, row.names = FALSE)
fit <- rf_lm(log(Ozone) ~ poly(Wind, 2) + Temp, path, subset = Month > 5)
predict(fit, data.frame(Wind = 10, Temp = 80), interval = "prediction")

# An effect for each chick
rf_lm(weight ~ Time | Chick, ChickWeight)
\dontshow{\})}
}
