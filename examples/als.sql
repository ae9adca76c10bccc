-- Matrix factorisation by alternating least squares, with a ridge penalty.
--
-- Tables: ratings (person, item, rating) and initial_items (item, v).
-- Parameters: $factors, $penalty, $steps.

CREATE TABLE items[0] AS FROM initial_items;

CREATE TABLE people[i:1...] (person, u) AS
SELECT person, solve(SUM(outer_product(v, v)) + $penalty * identity($factors), SUM(rating * v))
FROM ratings JOIN items[i-1] USING (item)
GROUP BY person;

CREATE TABLE items[i:1...] (item, v) AS
SELECT item, solve(SUM(outer_product(u, u)) + $penalty * identity($factors), SUM(rating * u))
FROM ratings JOIN people[i] USING (person)
GROUP BY item;

SELECT v FROM items[$steps] ORDER BY item;
