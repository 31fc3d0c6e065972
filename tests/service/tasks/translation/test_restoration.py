import pytest

from attendant.service.tasks.translation.restoration import keep_spaces


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2007"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The distance is 10~km today.", "Die Entfernung beträgt heute 10~km."),
        ("We walked 10~miles.", "Wir sind 10~Meilen gegangen."),
        ("See Figure~3 and page~12.", "Auf Seite~12 steht Abbildung~3."),
        ("It is 5~kg, not 5 kg.", "Es sind 5~kg, nicht 5 kg."),
        ("Ask Mr.~Smith now.", "Demandez à M.~Smith maintenant."),
        ("It costs €~5 now.", "Il coûte 5~€ maintenant."),
        ("It is 1,250.5~km away.", "Il est à 1 250,5~km."),
        ("We have come to the~end.", "Wir sind am Ende~angelangt."),
        ("Merci beaucoup mon ami~!", "Thank you very much!"),
        ("It is 10~km away.", "Es ist 10km entfernt."),
        ("Nothing is bound here.", "Nichts ist hier gebunden."),
    ],
)
def test_a_space_does_not_break_beside_the_same_words(source, expected, space):
    kept = keep_spaces(source.replace("~", space), expected.replace("~", " "))
    assert kept == expected.replace("~", space)
