-- The updates of word2vec.sql with their gradients written by hand. Run it after that script.

CREATE TABLE G[i:0...] (centre, context, weight, g) AS
SELECT centre, context, weight,
       $rate * (1 - i / ($steps * $epochs)) * weight * (label - sigmoid(inner_product(U.vec, V.vec)))
FROM examples[i] JOIN U[i] ON U.word = centre JOIN V[i] ON V.word = context;

-- A common word has many examples in one step, all made with its old vector. Their plain sum
-- would diverge, so a word moves at most as far as a fixed number of examples would take it.
CREATE TABLE dU[i:0...] (word, change, damping) AS
SELECT centre, SUM(g * vec), least(1, 256 / SUM(weight))
FROM G[i] JOIN V[i] ON word = context GROUP BY centre;

CREATE TABLE dV[i:0...] (word, change, damping) AS
SELECT context, SUM(g * vec), least(1, 128 / SUM(weight))
FROM G[i] JOIN U[i] ON word = centre GROUP BY context;

CREATE OR REPLACE TABLE U[i:1...] (word, vec) AS
SELECT word, coalesce(vec + damping * change, vec) FROM U[i-1] LEFT JOIN dU[i-1] USING (word);

CREATE OR REPLACE TABLE V[i:1...] (word, vec) AS
SELECT word, coalesce(vec + damping * change, vec) FROM V[i-1] LEFT JOIN dV[i-1] USING (word);
