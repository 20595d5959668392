-- Two made-up households.
select rowcast.put_user('maple', 'sam', 'Sam'), rowcast.put_user('maple', 'alex', 'Alex'), rowcast.put_user('birch', 'kim', 'Kim');

insert into groceries (household_id, created_by, name) values
    ('maple', 'sam', 'Milk'), ('maple', 'alex', 'Eggs'), ('maple', 'sam', 'Sourdough'), ('maple', 'alex', 'Tomatoes'),
    ('birch', 'kim', 'Rice'), ('birch', 'kim', 'Green tea');

insert into recipes (household_id, created_by, title, steps) values
    ('maple', 'sam', 'Pancakes', 'Whisk two eggs with a cup of milk and a cup of flour. Fry in butter.'),
    ('birch', 'kim', 'Fried rice', 'Fry yesterday''s rice with an egg and spring onions.');
