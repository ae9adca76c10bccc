# R's family objects to the engine's options, and back.

as_family <- function(family, env) {
  if (identical(family, "negative.binomial")) {
    return(family)
  }
  if (is.character(family)) family <- get(family, mode = "function", envir = env)
  if (is.function(family)) family <- family()
  if (!inherits(family, "family")) {
    abort("family must be a family such as poisson(), not a ", class(family)[1],
          ". To give the data second, name it: data = .")
  }
  family
}

family_options <- function(family) {
  if (is.character(family)) {
    return(list(family = family))
  }
  options <- list(family = family$family, link = family$link)
  # MASS and statmod keep a family's parameter only inside its functions.
  kept <- function(name) get0(name, environment(family$variance))
  if (startsWith(family$family, "Negative Binomial")) {
    options[c("family", "theta")] <- list("negative.binomial", kept(".Theta"))
  } else if (family$family == "Tweedie") {
    options$power <- kept("var.power")
  } else if (family$family == "quasi") {
    options$variance <- family$varfun
  }
  powers <- c("mu^0" = "log", "mu^1" = "identity", "mu^0.5" = "sqrt", "mu^-1" = "inverse")
  if (family$link %in% names(powers)) options$link <- powers[[family$link]]
  options
}

# From the engine's description of a family.
family_object <- function(x) {
  link <- stats::make.link(x$link)
  switch(x$family,
    negative.binomial = MASS::negative.binomial(x$theta, link = link),
    tweedie = {
      variance <- list(
        name = paste0("mu^", x$power), varfun = function(mu) mu^x$power, validmu = is.finite,
        dev.resids = function(...) abort("use residuals() for a loaded Tweedie model")
      )
      replace(stats::quasi(link, variance), "family", "Tweedie")
    },
    quasi = do.call(stats::quasi, x[c("link", "variance")]),
    getExportedValue("stats", x$family)(link = link)
  )
}
