-- Shortest paths by Bellman and Ford: relfit sql examples/shortest_paths.sql

CREATE TABLE roads (origin, destination, km) AS VALUES
    ('Aston', 'Brook', 7), ('Aston', 'Cliff', 9), ('Aston', 'Ford', 14), ('Brook', 'Cliff', 10),
    ('Brook', 'Dale', 15), ('Cliff', 'Dale', 11), ('Cliff', 'Ford', 2), ('Dale', 'Eton', 6),
    ('Ford', 'Eton', 9);

-- The best route from Aston to each town, of those that take at most i roads.
CREATE TABLE best[0] (town, km, route) AS SELECT 'Aston', 0, 'Aston';

CREATE TABLE best[i:1...] (town, km, route) AS
SELECT town, min(km), arg_min(route, km)
FROM (
    SELECT * FROM best[i-1]
    UNION ALL
    SELECT destination, best.km + roads.km, route || ' > ' || destination
    FROM best[i-1] JOIN roads ON origin = town
)
GROUP BY town;

-- With six towns, no route needs more than five roads.
SELECT * FROM best[5] ORDER BY km;
