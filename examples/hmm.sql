-- The log-likelihood of many sequences under a hidden Markov model, by the forward algorithm.
--
-- Tables: observations (sequence, t, symbol), in which t and symbol count from 0, and one row of
--         model (start, transitions, emissions), in which emissions has a row for each symbol.
-- Parameters: $length.

-- p is the probability of each state and the symbols so far, divided by exp(log_scale).
CREATE TABLE alpha[0] (sequence, p, log_scale) AS
SELECT sequence, start * emissions[symbol + 1], 0e0 FROM observations, model WHERE t = 0;

CREATE TABLE alpha[i:1...] (sequence, p, log_scale) AS
SELECT sequence, matmul(p / total(p), transitions) * emissions[symbol + 1], log_scale + ln(total(p))
FROM alpha[i-1] JOIN observations USING (sequence), model
WHERE t = i;

SELECT log_scale + ln(total(p)) AS log_likelihood FROM alpha[$length - 1] ORDER BY sequence;
