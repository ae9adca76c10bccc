-- Word2Vec: skip-gram with negative sampling. Index e is the epoch, and i the step.
--
-- Tables: vocabulary (word, n) and tokens (id, doc, word), in the order of the text.
-- Parameters: $dimensions, $window, $negatives, $rate, $epochs, and $steps in each epoch.

-- A word fills slots in proportion to its count to the power 3/4, so that a draw is a look-up.
CREATE TABLE noise AS
SELECT row_number() OVER (ORDER BY word) - 1 AS slot, word
FROM (
    SELECT word, unnest(range(ceil(pow(n, 0.75))::BIGINT)) FROM vocabulary
) ORDER BY slot;

CREATE TABLE constants AS
SELECT (SELECT count(*) FROM noise) AS slots, (SELECT sum(n) FROM vocabulary) / 1000 AS common;

-- Each epoch drops some uses of the commonest words, and draws how far each token looks.
-- Stretches of 64 tokens are dealt to the steps at random.
CREATE TABLE sampled[e:0...] AS
SELECT id, doc, word, 1 + random_integer($window, e, id) AS reach,
       random_integer($steps, e, id // 64, 1) AS step
FROM tokens JOIN (
    SELECT word, (sqrt(n / common) + 1) * common / n AS chance FROM vocabulary, constants
) USING (word)
WHERE random_uniform(e, id) < chance;

CREATE TABLE kept[e:0...] AS SELECT *, row_number() OVER (ORDER BY id) AS place FROM sampled[e];

CREATE TABLE pairs[i:0...] AS
SELECT centre.id, centre.word AS centre, other.word AS context
FROM kept[i // $steps] AS centre
JOIN range(-$window, $window + 1) AS shifts(shift) ON shift != 0 AND abs(shift) <= centre.reach
JOIN kept[i // $steps] AS other ON other.place = centre.place + shift
WHERE centre.step = i % $steps AND other.doc = centre.doc;

-- Each pair is a true example. A token's pairs share their false ones, which count once for each.
CREATE TABLE examples[i:0...] (centre, context, label, weight) AS
SELECT centre, context, 1, 1 FROM pairs[i]
UNION ALL
SELECT centre, word, 0, pairs
FROM (SELECT id, centre, count(*) AS pairs FROM pairs[i] GROUP BY ALL),
     range($negatives) AS draws(draw), noise
WHERE slot = random_integer((SELECT slots FROM constants), i, id * $negatives + draw);

-- U has the vectors of words as centres, and V as contexts.
CREATE TABLE U[0] (word, vec) AS
SELECT word, float32((uniform_vector($dimensions, word) * 2 - 1) / $dimensions) FROM vocabulary;

CREATE TABLE V[0] (word, vec) AS SELECT word, float32(zeros($dimensions)) FROM vocabulary;

CREATE TABLE loss[i:0...] (cross_entropy) AS
SELECT -SUM(weight * log_sigmoid((2 * label - 1) * inner_product(U.vec, V.vec)))
FROM examples[i] JOIN U[i] ON U.word = centre JOIN V[i] ON V.word = context;

-- A common word has many examples in one step, all made with its old vector. Their plain sum
-- would diverge, so a word moves at most as far as a fixed number of examples would take it.
CREATE TABLE rateU[i:0...] (word, rate) AS
SELECT centre, $rate * (1 - i / ($steps * $epochs)) * least(1, 256 / SUM(weight))
FROM examples[i] GROUP BY centre;

CREATE TABLE rateV[i:0...] (word, rate) AS
SELECT context, $rate * (1 - i / ($steps * $epochs)) * least(1, 128 / SUM(weight))
FROM examples[i] GROUP BY context;

CREATE TABLE U[i:1...] (word, vec) AS
SELECT word, U.vec - coalesce(rate, 0) * G.vec
FROM U[i-1] JOIN GRADIENT(loss[i-1], U[i-1]) AS G USING (word) LEFT JOIN rateU[i-1] USING (word);

CREATE TABLE V[i:1...] (word, vec) AS
SELECT word, V.vec - coalesce(rate, 0) * G.vec
FROM V[i-1] JOIN GRADIENT(loss[i-1], V[i-1]) AS G USING (word) LEFT JOIN rateV[i-1] USING (word);
