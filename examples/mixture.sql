-- A mixture of Gaussians with full covariances, by expectation and maximisation.
--
-- Tables: points (id, x) and initial_components (k, weight, mean, cov).
-- Parameters: $steps.

CREATE TABLE components[0] AS FROM initial_components;

-- The log of each component's weighted density at each point.
CREATE TABLE scores[i:0...] AS
SELECT id, k, x,
    ln(weight) - (logdet(2 * pi() * cov) + inner_product(x - mean, solve(cov, x - mean))) / 2 AS score
FROM points, components[i];

-- Each component's share of each point. Taking off the highest score keeps exp from underflowing.
CREATE TABLE shares[i:0...] AS
SELECT k, x, e / SUM(e) OVER (PARTITION BY id) AS share
FROM (SELECT id, k, x, exp(score - MAX(score) OVER (PARTITION BY id)) AS e FROM scores[i]);

CREATE TABLE components[i:1...] AS
WITH means AS (
    SELECT k, AVG(share) AS weight, SUM(share * x) / SUM(share) AS mean FROM shares[i-1] GROUP BY k
)
SELECT k, weight, mean, SUM(share * outer_product(x - mean, x - mean)) / SUM(share) AS cov
FROM shares[i-1] JOIN means USING (k)
GROUP BY ALL;

SELECT weight, mean, cov FROM components[$steps] ORDER BY k;
