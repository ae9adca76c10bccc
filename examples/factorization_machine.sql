-- A factorisation machine that predicts a rating from the features of its user and of its item,
-- after Rendle (2010). Index i is the step.
--
-- A prediction is the mean rating, plus each feature's bias, plus the inner product of each pair of
-- features' vectors. The pairs add up to (|Σ w|² - Σ |w|²) / 2, so the sums are taken once for each
-- user and each item, and the wide table of every rating's features is never built.
--
-- Tables: ratings (user, item, rating, batch), user_features (user, feature),
--         item_features (item, feature) and initial_weights (feature, w).
-- Parameters: $batches, $rate.

CREATE TABLE overall AS SELECT AVG(rating) AS mean FROM ratings;

CREATE TABLE W[0] AS SELECT feature, w, 0 * w AS m, 0 * w AS v FROM initial_weights;
CREATE TABLE B[0] AS SELECT feature, 0e0 AS w, 0e0 AS m, 0e0 AS v FROM initial_weights;

CREATE TABLE features[i:0...] (feature, own, w) AS
SELECT feature, B.w - inner_product(W.w, W.w) / 2, W.w FROM W[i] JOIN B[i] USING (feature);

CREATE TABLE users[i:0...] (user, own, w) AS
SELECT user, SUM(own), SUM(w) FROM user_features JOIN features[i] USING (feature) GROUP BY user;

CREATE TABLE items[i:0...] (item, own, w) AS
SELECT item, SUM(own), SUM(w) FROM item_features JOIN features[i] USING (feature) GROUP BY item;

CREATE TABLE loss[i:0...] (squared_error) AS
SELECT AVG(pow(mean + U.own + V.own + inner_product(U.w + V.w, U.w + V.w) / 2 - rating, 2))
FROM ratings JOIN users[i] AS U USING (user) JOIN items[i] AS V USING (item), overall
WHERE batch = i % $batches;

CREATE TABLE W[i:1...] AS
SELECT feature, unnest(adam(W.w, G.w, W.m, W.v, i, rate := $rate))
FROM W[i-1] JOIN GRADIENT(loss[i-1], W[i-1]) AS G USING (feature);

CREATE TABLE B[i:1...] AS
SELECT feature, unnest(adam(B.w, G.w, B.m, B.v, i, rate := $rate))
FROM B[i-1] JOIN GRADIENT(loss[i-1], B[i-1]) AS G USING (feature);
