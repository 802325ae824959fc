"""The text that `benchgrid init` writes for each task, for the user to replace."""

from benchgrid.core import tasks

SENTENCES = """\
How do I reset my password?
The parcel was due on Monday, but it has still not arrived.
Put your own text in this file, with one sample on each line.
Heavy rain is expected in the north tonight, and some roads near the river may be closed by morning.
Thanks, that worked.
The committee will publish its report once both sides have had a chance to comment on the draft.
Which trains to the airport run before six?
Stir the onions over a low heat until they are soft, then add the rice and a little of the stock.
"""
NAMES = """\
Maria Okafor joined Siemens in Munich last spring.
Put your own text in this file, with one sample on each line.
The train from Lyon to Geneva was late again.
Ask Daniel whether the Red Cross has answered.
Toyota will open a plant near Toronto, the mayor told Reuters on Monday.
Thanks, that worked.
Chen and Patel met at the University of Nairobi, and later moved to Brazil together.
Is the Louvre open on Tuesdays?
"""
# Each query has passages from fitting to unrelated, so that there is an order to keep.
QUERIES = """\
how do I reset my password\tTo reset your password, choose "Forgot password" on the sign-in page.
how do I reset my password\tA good password is long, and is used for one account only.
how do I reset my password\tHold the button on the router for ten seconds to reset it.
how do I reset my password\tPut your own pairs in this file: a query, a tab and a passage on each line.
how long does rice take to cook\tWhite rice cooks in about 15 minutes, and brown rice takes 40.
how long does rice take to cook\tStir the onions until they are soft, then add the rice and a little stock.
how long does rice take to cook\tPasta is usually done after ten minutes.
how long does rice take to cook\tHeavy rain is expected in the north tonight.
first train to the airport\tThe first train to the airport leaves the main station at 4:50 every morning.
first train to the airport\tBuses to the airport run all night.
first train to the airport\tThe line was opened in 1908, when its first train carried coal to the harbour.
first train to the airport\tThe committee will publish its report in May.
why is the sky blue\tAir scatters blue light far more than red, so blue reaches us from all over the sky.
why is the sky blue\tAt sunset the sky turns red.
why is the sky blue\tThe blue whale is the largest animal alive.
why is the sky blue\tYour parcel is due on Monday.
"""
PREMISES = """\
The parcel was due on Monday, but it has still not arrived.\tThe parcel is late.
The parcel was due on Monday, but it has still not arrived.\tThe parcel came on time.
The parcel was due on Monday, but it has still not arrived.\tThe parcel holds a book.
Put your own pairs in this file: a premise, a tab and a hypothesis on each line.\tThe file can be changed.
Two children are playing in the snow.\tSome children are outside.
Two children are playing in the snow.\tThe children are asleep.
She stirred the onions over a low heat until they were soft.\tShe was cooking for her brother.
All roads near the river are closed.\tOne road near the river is open.
"""
QUESTIONS = """\
When was the parcel due?\tThe parcel was due on Monday, but it has still not arrived.
What goes on each line?\tPut your own pairs in this file: a question, a tab and its context on each line.
Where is rain expected?\tHeavy rain is expected in the north tonight, and some roads may be closed by morning.
Who will publish the report?\tThe committee will publish its report once both sides have commented.
When does the first train leave?\tThe first train to the airport leaves the main station at 4:50.
What is added after the onions?\tStir the onions until they are soft, then add the rice.
How long does brown rice take?\tWhite rice cooks in about 15 minutes, and brown rice takes 40 minutes.
Where does Maria work?\tMaria Okafor joined Siemens last spring.
"""
BY_TASK: dict[tasks.Task | None, str] = {
    tasks.RERANKER: QUERIES,
    tasks.SCORER: QUERIES,
    tasks.INFERENCE: PREMISES,
    tasks.ANSWERING: QUESTIONS,
    tasks.TAGGER: NAMES,
}
