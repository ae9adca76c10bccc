-- A transformer that predicts the next character, after Vaswani et al. (2017), with RMS
-- normalisation before each part of a layer. Index i is the step, and j the layer.
--
-- Tables: characters (place, code), both from 0, and initial_weights (layer, part, head, w).
--         Layer 0 has the parts 'codes', 'places' and 'scores'. Each other layer has 'up' and
--         'down', and for each head 'query', 'key', 'value' and 'out'.
-- Parameters: $layers, $length of a passage, $batches, $rate.

CREATE MACRO normalized(x) AS t(t(x) / sqrt(row_sums(x * x) / n_cols(x) + 1e-5));

CREATE TABLE passages AS
SELECT place // $length AS id,
       vector(list(code ORDER BY place)) AS codes, vector(list(next ORDER BY place)) AS nexts
FROM (SELECT *, lead(code) OVER (ORDER BY place) AS next FROM characters)
GROUP BY id HAVING count(next) = $length;

-- Added to the scores of attention, it hides what comes later.
CREATE TABLE causal AS
SELECT matrix([[if(b <= a, 0, -1e9)::FLOAT FOR b IN places] FOR a IN places]) AS mask
FROM (SELECT range($length) AS places);

CREATE TABLE W[0][j:0...$layers] AS
SELECT part, head, w, 0 * w AS m, 0 * w AS v FROM initial_weights WHERE layer = j;

CREATE TABLE batch[i:0...] AS FROM passages WHERE id % $batches = i % $batches;

-- Each passage has a matrix x, with a row for each character.
CREATE TABLE X[i:0...][0] (id, x) AS
SELECT id, gather(C.w, codes) + P.w
FROM batch[i], W[i][0] AS C, W[i][0] AS P WHERE C.part = 'codes' AND P.part = 'places';

CREATE TABLE heads[i:0...][j:1...$layers] (wq, wk, wv, wo) AS
SELECT Q.w, K.w, V.w, O.w
FROM W[i][j] AS Q JOIN W[i][j] AS K USING (head)
JOIN W[i][j] AS V USING (head) JOIN W[i][j] AS O USING (head)
WHERE Q.part = 'query' AND K.part = 'key' AND V.part = 'value' AND O.part = 'out';

CREATE TABLE attended[i:0...][j:1...$layers] (id, x) AS
WITH projected AS (
    SELECT id, matmul(n, wq) AS q, matmul(n, wk) AS k, matmul(n, wv) AS v, wo
    FROM (SELECT id, normalized(x) AS n FROM X[i][j-1]), heads[i][j]
), mixed AS (
    SELECT id, SUM(matmul(matmul(softmax(matmul(q, t(k)) / sqrt(n_cols(k)) + mask), v), wo)) AS y
    FROM projected, causal GROUP BY id
)
SELECT id, x + y FROM X[i][j-1] JOIN mixed USING (id);

CREATE TABLE X[i:0...][j:1...$layers] (id, x) AS
SELECT id, x + matmul(relu(matmul(normalized(x), U.w)), D.w)
FROM attended[i][j], W[i][j] AS U, W[i][j] AS D WHERE U.part = 'up' AND D.part = 'down';

CREATE TABLE loss[i:0...] (cross_entropy) AS
SELECT -AVG(total(log_softmax(matmul(normalized(x), w)) * one_hot(nexts, n_cols(w)))) / $length
FROM X[i][$layers] JOIN batch[i] USING (id), W[i][0] WHERE part = 'scores';

CREATE TABLE W[i:1...][j:0...$layers] AS
SELECT part, head, unnest(adam(W.w, G.w, W.m, W.v, i, rate := $rate))
FROM W[i-1][j] JOIN GRADIENT(loss[i-1], W[i-1][j]) AS G USING (part, head);
