-- Self-attention with several heads, as in Vaswani et al., "Attention Is All You Need" (2017).
--
-- Tables: sequences (id, x), in which x has a row for each token, and heads (head, wq, wk, wv, wo).

WITH projected AS (
    SELECT id, matmul(x, wq) AS q, matmul(x, wk) AS k, matmul(x, wv) AS v, wo FROM sequences, heads
), attended AS (
    SELECT id, matmul(softmax(matmul(q, t(k)) / sqrt(n_cols(k))), v) AS mixed, wo FROM projected
)
SELECT SUM(matmul(mixed, wo)) AS y FROM attended GROUP BY id ORDER BY id;
